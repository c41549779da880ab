"""The paper's studies, and two of our own, each as a table and a figure."""
