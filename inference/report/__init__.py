"""`report.html`, and what a fit tells MultiQC."""
