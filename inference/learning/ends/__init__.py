"""Where molecules really begin and end, learned from the coverage of terminal exons."""
