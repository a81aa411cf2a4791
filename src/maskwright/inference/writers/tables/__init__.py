"""CSV files, and the page that goes with the spreadsheets."""
