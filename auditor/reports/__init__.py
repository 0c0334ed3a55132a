"""Presents stored audits. Every format takes its numbers from one `Result`."""
