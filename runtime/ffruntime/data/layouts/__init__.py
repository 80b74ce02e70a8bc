"""The ways in which data lies on disk.

A reader of a folder's layout is a function that takes the `Listing`, and fills in the splits, labels or groups that it
can tell. `arrange.py` runs them in turn.
"""
