"""One module a format. Each has `read(place) -> File` and `write(file, added, place, scratch)`."""
