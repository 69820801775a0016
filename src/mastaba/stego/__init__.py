"""Steganalysis."""
