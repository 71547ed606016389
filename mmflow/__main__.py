from mmflow.cli import main

main()
