"""The steps of `inference.discover`, from alignments to an annotation with new isoforms."""
