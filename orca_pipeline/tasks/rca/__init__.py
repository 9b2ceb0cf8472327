"""Root cause analysis tasks: questions, the task matrix, specs and answers."""
