"""From a source of images to labelled, split and packed pixels."""
