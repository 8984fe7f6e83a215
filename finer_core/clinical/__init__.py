"""What a caller can ask for beyond spans: assertion, sections, concept codes and de-identification."""
