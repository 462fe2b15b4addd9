"""From BAM, SAM and CRAM files to the stored table of fragments."""
