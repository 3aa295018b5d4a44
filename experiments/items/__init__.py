"""Questionnaire items: from a user's sheet, through drafting and screening, to a finished list."""
