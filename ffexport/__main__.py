from ffexport.cli import main

main(prog_name="ffexport")
