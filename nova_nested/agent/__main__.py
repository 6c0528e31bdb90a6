from nova_nested.agent.cli import main

main()
