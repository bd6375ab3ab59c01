"""Matrix products, convolutions and attention: tiles, packing and microkernels."""
