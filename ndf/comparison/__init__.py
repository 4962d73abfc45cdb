"""Does selection help on this data? Controls, speed-ups and verdicts."""
