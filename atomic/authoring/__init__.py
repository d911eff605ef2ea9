"""What a workflow's author uses: the decorator, the context and discovery."""
