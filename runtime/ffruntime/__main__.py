from ffruntime.cli import main

main(prog_name="ffrun")
