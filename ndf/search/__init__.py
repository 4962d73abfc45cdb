"""Stage one: episodes, rewards, and one file for each search algorithm."""
