"""What the formats with a row for each step share: finding the header, and what the cells mean."""
