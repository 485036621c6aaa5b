"""From text to named, validated items, and back."""
