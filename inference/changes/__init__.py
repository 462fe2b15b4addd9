"""The steps of `inference.compare`, from counts to calls."""
