// Prints the CPU's virtual counter as it is: Linux's clocks would hide a step back.

#include <stdio.h>

int main(void)
{
	unsigned long count;

	asm volatile("isb; mrs %0, cntvct_el0" : "=r"(count));
	printf("%lu\n", count);
	return 0;
}
