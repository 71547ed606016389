def count_terms(data, rows):
    return data.arrays("terms").lengths[rows]
