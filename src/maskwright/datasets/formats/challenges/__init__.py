"""Formats that began with a public benchmark, such as COCO and Pascal VOC."""
