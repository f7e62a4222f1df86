"""R's formula language: parsing, term algebra and design matrices."""
