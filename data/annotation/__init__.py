"""Transcripts from GTF and GFF3, their loci, and the genome that they lie on."""
