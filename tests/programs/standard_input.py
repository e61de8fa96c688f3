import sys

print("hello", input("name? "), sys.stdin.isatty())
print(repr(sys.stdin.readline()))
print(list(sys.stdin), sys.stdin.buffer.read())
try:
    input()
except EOFError:
    print("no more")
