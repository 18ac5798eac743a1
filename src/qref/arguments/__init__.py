"""Checks on each operation's arguments, shared so that every implementation refuses alike."""
