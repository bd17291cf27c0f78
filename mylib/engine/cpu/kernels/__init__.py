"""Compiled kernels over matrices that have a row for each feature and a column for each sample.

Columns are padded to a whole number of vectors. A loss gives the padding a weight of 0.
"""
