"""Reads a batch that lives on another machine, through a local copy of its folder."""
