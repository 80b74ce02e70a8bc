"""Learning on the device, with numpy and the engine alone. `update.finetune` is the way in."""
