"""Files to labelled arrays and back: sheets, annotation, alignments, count tables and exports."""
