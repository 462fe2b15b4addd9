"""What every command needs to run: options, progress, threads and whole-or-nothing output."""
