"""The parts that views are made of: dialogs, editors, forms and Markdown."""
