"""What a layer can and cannot learn: the suite of skills, the cards made from its runs, and their report."""
