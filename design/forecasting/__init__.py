"""Future data analysed as real data would be, and the designs scored."""
