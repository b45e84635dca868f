"""Rehearsals: a command is run in a throwaway copy of this machine, and the copy is examined."""
