/* An export replaces this file with a #define per function that adds the model's prefix, so that several models,
 * even from different versions of ffedge, link into one firmware. */
