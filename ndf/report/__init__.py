"""Tables, plots and self-contained HTML pages, drawn from finished results."""
