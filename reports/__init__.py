"""Records in; HTML, Markdown and JUnit out."""
