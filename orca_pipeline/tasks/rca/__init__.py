"""Root cause analysis tasks: questions, the task matrix, specs, answers and splits."""
