"""The built-in models. They use only the public interface, as a plug-in would."""
