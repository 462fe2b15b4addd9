"""The steps of `inference.fit`, from a study's files to its results."""
