"""Label types, the image decoder and mask utilities. No module here imports torch."""
