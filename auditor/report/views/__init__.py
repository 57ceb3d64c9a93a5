"""What each part of a page says and draws, worked out from a result. The templates only lay it out."""
