"""Finding a data set and reading its files as rows of named columns."""
