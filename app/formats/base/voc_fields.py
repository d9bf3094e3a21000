"""The Pascal VOC names that its reader and writer share."""

BOX_TAGS = ("xmin", "ymin", "xmax", "ymax")
