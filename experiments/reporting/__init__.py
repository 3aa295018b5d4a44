"""Results as a table, and the tables, figures and pages made from it."""
