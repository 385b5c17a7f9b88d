"""Logs, traces and diagrams. They watch runs through events and change nothing."""
