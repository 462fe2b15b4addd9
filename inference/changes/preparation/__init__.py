"""From counts to the rows of log expression that the models of change take."""
