"""The bundled pipelines, installed as `sweep.pipelines`."""
