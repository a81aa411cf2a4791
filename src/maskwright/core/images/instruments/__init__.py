"""The formats that microscopes and scanners save, each read through its own library."""
