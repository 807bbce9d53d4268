from engine.conftest import bench as bench
